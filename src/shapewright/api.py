from . import graph, inference


class Result:
    def __init__(self, model, inferred):
        self.model, self.conditions = model, list(inferred.facts.conditions.values())
        self.shapes = {v.name: v.info.shape for n in model.graph.walk() for v in n.outputs}

    def save(self, path):
        graph.save(self.model, path)

    def to_proto(self):
        return graph.to_proto(self.model)


def infer(source):
    model = graph.load(source)
    inferred = inference.infer(model)
    inference.declare(model, inferred.facts.opaque)
    return Result(model, inferred)


def simplify(source, verify=True):
    from . import rewrites

    model = graph.load(source)
    inferred = rewrites.simplify(model)
    inference.declare(model, inferred.facts.opaque)
    return Result(model, inferred)
