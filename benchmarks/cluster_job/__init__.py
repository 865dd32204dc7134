"""The whole job on a scheduler, two worker processes and a loopback S3 server."""
