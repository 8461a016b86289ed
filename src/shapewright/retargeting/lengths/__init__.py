def free_lengths(*a):
    raise NotImplementedError
