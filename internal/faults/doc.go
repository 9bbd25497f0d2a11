// Package faults is the fault harness, which docs/faults.md describes. It is all tests: they drive the real
// binary against servers of their own, and judge it by what those servers hold. They import nothing of Pawl but testkit.
package faults
