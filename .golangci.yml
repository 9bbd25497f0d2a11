version: "2"
run:
  build-tags: [long] # the fault harness's runs that are not for CI
formatters:
  enable: [gofmt]
linters:
  enable: [bodyclose, depguard, errorlint, misspell, nolintlint, revive, rowserrcheck, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    staticcheck:
      checks: [all, -QF1008] # naming an embedded field can say which of two meanings is meant
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: unused-parameter
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T"}]
    # Who may import whom. All may import schema and offsets.
    depguard:
      rules:
        foundations:
          files: ["**/schema/**/*.go", "**/schema/*.go", "**/offsets/**/*.go", "**/offsets/*.go"]
          deny:
            - {pkg: github.com/pawl/pawl/connector, desc: the foundations know no connector}
            - {pkg: github.com/pawl/pawl/internal, desc: the foundations know no engine}
        connectors:
          files: ["**/connector/**/*.go", "**/connector/*.go", "!**/connectortest/*.go", "!$test"]
          deny:
            - {pkg: github.com/twmb/franz-go, desc: a connector never sees Kafka}
            - {pkg: github.com/pawl/pawl/internal, desc: a connector knows only the contracts}
        engine:
          files: ["**/internal/**/*.go", "**/cmd/cli/*.go", "!$test"]
          deny:
            - {pkg: github.com/pawl/pawl/connector/, desc: the engine knows no particular connector}
        below-the-loops:
          files: ["**/internal/**/*.go", "!**/internal/engine/*.go", "!$test"]
          deny:
            - {pkg: github.com/pawl/pawl/internal/ingest, desc: the loops meet only in Kafka}
            - {pkg: github.com/pawl/pawl/internal/deliver, desc: the loops meet only in Kafka}
            - {pkg: github.com/pawl/pawl/internal/engine, desc: only the commands call the engine}
        examples:
          files: ["**/examples/**/*.go"]
          deny:
            - {pkg: github.com/pawl/pawl, desc: an example service shares no code with Pawl}
