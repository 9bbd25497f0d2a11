package ledger

// MovedBy counts the rows that some work has committed, to Kafka or to the destination.
func (t *Tally) MovedBy(work Work) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rowsOf(work)
}
