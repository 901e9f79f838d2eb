from ._atomic import staged
from ._containers import as_anndata, located_table
from ._read import read
from ._slices import join_slices, slice_names
from ._spaceranger import read_library, read_positions
