"""Model file formats.

`_record.ModelRecord` is what a file stores. Each format is a module that defines a
`_file_format.FileFormat`, and `_registry.FORMATS` lists them by suffix.
"""
