"""The public classes. They check arguments and build plans, and the packages below do the work.

`public` lists what `geodist` exports. Start at `table` or `database`.
"""
