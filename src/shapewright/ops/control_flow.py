"""The properties of the ops that hold graphs, and of Constant. Inference itself gives their shapes."""

from .properties import describe_op

describe_op("Constant", traits="constant", inputs="")
describe_op("If", traits="branches", inputs="condition")
describe_op("Loop", traits="loops", inputs="size condition data...", positive=(0,))
describe_op("Scan", traits="loops", inputs="data...")
describe_op("SequenceMap", traits="loops on_sequences", inputs="data...")
