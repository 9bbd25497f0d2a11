package main

import "testing"

func TestModesInSQLite(t *testing.T) { scripts(t, "sqlite", "modes") }

func TestModesInPostgres(t *testing.T) { scripts(t, "postgres", "modes", "modes/postgres") }
