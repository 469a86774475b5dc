# The registry finds a family by the name of its kernel. families/dispatch.pxi fills it.

cdef dict RUNNERS = {}


cdef register(str name, TaskRunner run):
    RUNNERS[name] = <size_t>run


cdef set_kernel(Block* block, str name):
    cdef Task task
    task.kind, block.run = DESCRIBE, <TaskRunner><size_t>RUNNERS[name]
    block.run(&task)
    if task.own_values > MAX_OWN_VALUES:
        raise ValueError(f"the kernel {name} saves more than {MAX_OWN_VALUES:d} values for a row")
    block.traits, block.own_values = task.traits, task.own_values
