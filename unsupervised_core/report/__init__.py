"""The report: one HTML file that shows a run, opens from disk and uses no network.

A report is made in two steps. First, Dask tasks reduce the run's large tables to the few tens of
thousands of rows that the page shows, and the run stores those rows. Second, one process renders
them, with the newest cluster names and labels, so a page can be renewed without Dask.

    stage           The pipeline's stage. Start here.
    tasks           Step one: the items, thumbnails and map points of the page.
    highlights      Top-k reductions for step one: outliers, duplicate groups and rejects.
    thumbnails      WebP thumbnails within a budget of bytes.
    tables          The rows that step one stores, and the limits on their number.
    records         The manifest's section, which lists those files.
    render          Step two: the HTML file, in the store or on the user's disk.
    payload         The JSON that the page's scripts read.
    label_section   Its part about labels, predictions and splits.
    page/           The Jinja templates, styles and scripts.
"""
