"""Where the index keeps everything: a folder or an S3 bucket, behind one interface."""
