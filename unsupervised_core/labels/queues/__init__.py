"""Write the files that people label in: CSV, Excel, and Label Studio's tasks.

`writing` checks the target and chooses the format. `contents` fetches what a person must see of
each item, `spreadsheets` and `label_studio` lay that out, and `keys` names each item in a way that
survives a spreadsheet. The package `importing` reads the files back.
"""
