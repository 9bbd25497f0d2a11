# `pawl try` runs this as it stands. `pawl run` needs the two addresses, which `scripts/services up` prints.
name: shop
kafka:
  brokers: ${KAFKA}
  registry: ${REGISTRY:-}
source:
  type: files
  path: exports
destination:
  type: postgres
  url: ${POSTGRES}
streams:
  orders:
    from: orders-*.csv
    key: [id]
    version: updated_at
    date: order_date
    columns:
      id: long
      customer: string
      status: {type: string, one_of: [new, packed, shipped, cancelled]}
      amount: {type: "decimal(12,2)", min: 0}
      order_date: {type: date, from: Order Date}
      updated_at: timestamp
      note: string?
