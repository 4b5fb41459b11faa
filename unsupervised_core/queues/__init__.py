"""Items in, a queue for a person out; a filled-in file in, labels out."""
