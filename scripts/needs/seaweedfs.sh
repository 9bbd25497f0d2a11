# shellcheck shell=bash
# An S3 server.
has weed || from_conda "$tools/conda" seaweedfs || install seaweedfs seaweedfs seaweedfs
PAWL_TEST_WEED=$(command -v weed)
export PAWL_TEST_WEED
