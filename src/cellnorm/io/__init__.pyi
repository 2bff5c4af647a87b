from .bulk import read_bulk as read_bulk
from .exporting import export as export
from .genes import read_genes as read_genes
from .reading import read as read
from .tables.annotation import read_table as read_table
from .writing import write as write
