package cli

import (
	"os"
	"runtime/debug"
	"runtime/pprof"
)

// tuneMemory has the collector run seldom while the heap is small, and work to keep the process under 512 MB.
func tuneMemory() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(380 << 20)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200)
	}
}

// profile is --cpu-profile.
type profile struct {
	path string
	file *os.File
}

func (p *profile) start() (err error) {
	if p.path == "" {
		return nil
	}
	if p.file, err = os.Create(p.path); err != nil {
		return err
	}
	return pprof.StartCPUProfile(p.file)
}

func (p *profile) stop() {
	if p.file != nil {
		pprof.StopCPUProfile()
		_ = p.file.Close() // the command's own outcome matters more
	}
}
