"""Migration only: estimator pickles of version 0 name this module. See `_state.migrate_state`."""


class Record:
    """Receives the attributes of a pickled `Record`."""
