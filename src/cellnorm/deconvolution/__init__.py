"""Cell fractions of bulk RNA-seq, from labelled single cells."""
