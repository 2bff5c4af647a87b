"""Tools that return results: comparison, deconvolution and tests."""

from cellnorm.tl.basics import *
from cellnorm.tl.comparison import *
from cellnorm.tl.count_depth import *
from cellnorm.tl.deconvolution import *
