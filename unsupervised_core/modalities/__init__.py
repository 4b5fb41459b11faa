"""What differs between texts, images, table rows and vectors."""
