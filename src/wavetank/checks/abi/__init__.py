"""The checks of what surrounds the code: the ELF file, descriptors, metadata and the kernarg block."""
