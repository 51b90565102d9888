"""An abstract interpreter, which follows sizes where types cannot: through plain ints and unannotated code.

It runs a module's source on shapes in place of tensors, with the rules that the types and the run time use.
Nothing of the program is imported or executed by Python. What it does not understand becomes `Unknown`, which
never causes an error.

| Module | Its job |
|---|---|
| `roots` | Where runs start: the module itself, then each function and class on its own. |
| `machine`, `findings` | The state of a run, with its undo log; which errors are certain, and where. |
| `values`, `joins`, `sizes` | What a variable can hold; what two paths share; what is learnt of sizes. |
| `control` | Branches and loops whose conditions are not known. |
| `statements`, `expressions`, `operators`, `calls`, `objects`, `sequences` | Python itself. |
| `annotations` | What signatures declare. |
| `models` | What the functions of shapetape, NumPy and the standard library do, by family. |
"""
