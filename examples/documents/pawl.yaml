# Documents behind a login: a list of them, and the bytes of each, fetched once.
# Start the API with `go run ./examples/demoapi`. Then `pawl try` runs this as it stands, and `pawl run` needs $KAFKA.
# The API damages inv-2 the first time that it is asked for. `pawl backfill --stream documents --key inv-2` replaces it.
name: documents
kafka:
  brokers: ${KAFKA}
source:
  type: http
  url: ${DEMO_API:-http://127.0.0.1:8099}
  auth:
    type: login
    url: /login
    form:
      user: demo
      password: ${DEMO_PASSWORD:-demo}
destination:
  type: sqlite
  path: documents.db
streams:
  catalog:
    from: /documents
    records: documents
    key: [id]
    columns: {id: string, title: string}
  documents:
    from: /documents/{id}
    for_each: {stream: catalog}
    once: true
    raw: true
    content_type: application/pdf
    key: [id]
    columns:
      id: {type: string, from: "{id}"}
      content: {type: bytes, from: "{body}"}
      sha256: {type: string, from: "{sha256}"}
      size: {type: long, from: "{size}"}
