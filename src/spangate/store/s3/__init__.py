"""A store on S3, or on another object store that speaks its protocol and has conditional writes."""
