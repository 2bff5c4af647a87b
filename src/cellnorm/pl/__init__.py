"""Figures. Each function takes `ax` and returns the axes."""

from cellnorm.pl.basics import *
from cellnorm.pl.comparison import *
from cellnorm.pl.count_depth import *
from cellnorm.pl.deconvolution import *
from cellnorm.pl.sctransform import *
