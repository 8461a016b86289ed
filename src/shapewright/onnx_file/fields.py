"""The numbers of the fields in onnx.proto that are read or written by hand."""


class ModelField:
    IR_VERSION = 1
    PRODUCER = 2
    GRAPH = 7
    OPSET = 8
    METADATA = 14
    TRAINING = 20
    FUNCTION = 25


class GraphField:
    NODE = 1
    NAME = 2
    INITIALIZER = 5
    INPUT = 11
    OUTPUT = 12
    VALUE_INFO = 13
    QUANTIZATION = 14
    SPARSE_INITIALIZER = 15


class FunctionField:
    NODE = 7
    DEFAULT = 11
    VALUE_INFO = 12


class NodeField:
    INPUT = 1
    OUTPUT = 2
    NAME = 3
    OP_TYPE = 4
    ATTRIBUTE = 5
    DOMAIN = 7
    DEVICES = 10


class TensorField:
    DIMS = 1
    TYPE = 2
    NAME = 8
    EXTERNAL_DATA = 13
    LOCATION = 14


class EntryField:
    """Of a key with its value, and of a domain with its version."""

    KEY = 1
    VALUE = 2
