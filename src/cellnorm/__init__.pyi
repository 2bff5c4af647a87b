from . import datasets as datasets
from . import io as io
from . import pp as pp
from .core.config import settings as settings
from .core.errors import CellnormWarning as CellnormWarning
from .core.errors import InputError as InputError
from .core.model import Model as Model
from .io import read as read
from .io import write as write
from .methods.fitting import fit as fit
from .methods.fitting import load_model as load_model

__version__: str
