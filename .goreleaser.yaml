# goreleaser release --snapshot --clean builds the archives into dist/ and publishes nothing.
version: 2
project_name: pawl
builds:
  - main: ./cmd/pawl
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/pawl/pawl/cmd/cli.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
archives:
  - formats: [tar.gz]
    files: [README.md, docs, examples, deploy]
checksum:
  name_template: checksums.txt
