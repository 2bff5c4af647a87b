from . import datasets as datasets
from . import io as io
from . import pl as pl
from . import pp as pp
from . import tl as tl
from .core.config import settings as settings
from .core.errors import CellnormWarning as CellnormWarning
from .core.errors import InputError as InputError
from .core.model import Model as Model
from .io import read as read
from .io import read_bulk as read_bulk
from .io import write as write
from .methods.fitting import fit as fit
from .methods.fitting import load_model as load_model

__version__: str
