"""Migration only: estimator pickles of version 0 name this module. See `_state.migrate_state`."""


class TrainingState:
    """Receives the attributes of a pickled `TrainingState`."""
