"""The public classes. They check arguments and build plans; the layers below do the work.

`public` lists what `geodist` exports. Start at `table` or `database`. Each is made of the groups of methods in the
`table_*` or `database_*` files, which hand their longer work to the folders here and to these files:

    building a query    expr, arguments, reshaping
    running it          session, explaining, slots
    opening, loading    connecting, loading, areas, report
    writing out         exporting, text_streams, dask_frames
    cursors             cursor, combined_cursors, pages
    shared              checks, listings
"""
