"""`feedline bench --verify`: checks the GPU path on this machine, with images made by code.

- `verify` runs each part in a process of its own, and gathers the report.
- `parts` names the parts, and is what those processes run.
- `pixels` compares operations with the CPU's, and `runs` watches whole passes.
"""
