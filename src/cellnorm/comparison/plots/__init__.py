"""The figures of a comparison. `cellnorm.pl` exports them, and the report embeds them."""
