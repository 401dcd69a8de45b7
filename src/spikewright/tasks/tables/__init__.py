"""Users' tables: from a file or a data frame to features and classes."""

from spikewright.core.errors import require_extra

require_extra("tables", "pyarrow", "sklearn", "chardet")
