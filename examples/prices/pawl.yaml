# Daily prices since 2006, from an API that gives 100 days at a time and throttles with empty answers.
# Start it with `go run ./examples/demoapi`. Then `pawl try` runs this as it stands, and `pawl run` needs $KAFKA.
name: prices
kafka:
  brokers: ${KAFKA}
source:
  type: http
  url: ${DEMO_API:-http://127.0.0.1:8099}
destination:
  type: sqlite
  path: prices.db
streams:
  prices:
    from: /daily/{id}?start={from}&end={to}
    for_each: [ACME, GLOBEX, INITECH]
    records: data
    start: 2006-01-01
    window: 90d
    cursor: day
    key: [symbol, day]
    columns:
      symbol: {type: string, from: "{id}"}
      day: date
      close: {type: "decimal(12,4)", min: 0}
