"""Sizes past which input is refused at once. All lie well above real use."""

MAX_FILE_BYTES = 256 * 2**20  # of a model file, after unzipping
MAX_TABLE_ENTRIES = 2**26  # of one table or factor that has to be written out in full
MAX_LEVELS = 1_000_000  # of one variable
MAX_EXPANSION = 1_000_000  # variables, statements and rows that families and loops expand to
