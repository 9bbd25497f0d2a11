package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit"
)

// pages holds README.md and the docs, by their path from here.
func pages(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../../docs/*.md")
	texts := map[string]string{}
	for _, path := range append(paths, "../../README.md") {
		content, err := os.ReadFile(path)
		testkit.Must(t, err)
		texts[path] = string(content)
	}
	return texts
}

// blocks finds a page's code in one language.
func blocks(page, language string) (found []string) {
	for _, block := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		found = append(found, block[1])
	}
	return found
}

var (
	// runnable commands need nothing but Pawl and the services. TestConsumers runs the consumers.
	runnable  = regexp.MustCompile(`^(\w+=\S* )*(pawl|kafka-[a-z-]+|psql|echo|export) `)
	elsewhere = regexp.MustCompile(`://`) // an address that is not the test's own
	endless   = regexp.MustCompile(`^pawl (run|ui)\b|--watch| -f\b|--follow`)
	shopsName = regexp.MustCompile(`(name: |pawl\.|--topic )shop\b`)
)

// TestDocsRun installs Pawl as the README says, and with that binary, outside the checkout, runs each page's
// commands in order. A page starts beside a copy of examples, with the shop example as pawl.yaml, after one run.
func TestDocsRun(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	inFolder(t, "../..", "env", "GOBIN="+bin, "go", "install", "./cmd/pawl")
	for path, page := range pages(t) {
		var lines []string
		for line := range strings.Lines(strings.ReplaceAll(strings.Join(blocks(page, "sh"), ""), "\\\n", "")) {
			line, _, _ = strings.Cut(strings.Replace(strings.TrimSpace(line), "go run ./cmd/pawl", "pawl", 1), " # ")
			if runnable.MatchString(line) && !elsewhere.MatchString(line) {
				lines = append(lines, line)
			}
		}
		if lines == nil {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			folder, name := t.TempDir(), testkit.Name()
			testkit.Must(t, os.CopyFS(folder+"/examples", os.DirFS("../../examples")))
			shop, err := os.ReadFile("../../examples/shop/pawl.yaml")
			testkit.Must(t, err)
			put(t, folder, "examples/shop/pawl.yaml", shopsName.ReplaceAllString(string(shop), "${1}"+name))
			testkit.Must(t, os.CopyFS(folder, os.DirFS(folder+"/examples/shop")))
			env := append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "POSTGRES="+testkit.NewDatabase(t, "postgres").Address, "PAWL_CACHE="+folder+"/.cache", "TMPDIR="+folder)
			if strings.Contains(page, "go run ./examples/demoapi &") {
				env = append(env, "DEMO_API="+serveDemo(t, folder))
			}
			for _, line := range append([]string{"pawl run --once"}, lines...) {
				line = strings.NewReplacer("127.0.0.1:9464", unusedAddress(t), "0.0.0.0:9464", unusedAddress(t), ":9464", unusedAddress(t)).Replace(line)
				if assignment, exports := strings.CutPrefix(line, "export "); exports {
					env = append(env, assignment)
				} else {
					runLine(t, folder, env, shopsName.ReplaceAllString(line, "${1}"+name))
				}
			}
		})
	}
}

// serveDemo starts the examples' API on a port of its own, and returns its URL.
func serveDemo(t *testing.T, folder string) string {
	inFolder(t, "../..", "go", "build", "-o", folder+"/demoapi", "./examples/demoapi")
	api := exec.CommandContext(t.Context(), folder+"/demoapi", "-listen", "127.0.0.1:0")
	output, err := api.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, api.Start())
	t.Cleanup(func() { _ = api.Wait() }) // the context has killed it
	var address string
	_, err = fmt.Fscanf(output, "serving %s", &address)
	testkit.Must(t, err)
	return address
}

// runLine interrupts a command that would go on for ever. Done, with or without something to look at, passes.
func runLine(t *testing.T, folder string, env []string, line string) {
	limit := 2 * time.Minute
	interrupted := endless.MatchString(line) && !strings.Contains(line, "--once")
	if interrupted {
		limit = time.Second
	}
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	process := exec.CommandContext(ctx, "bash", "-c", line)
	process.Dir, process.Env, process.WaitDelay = folder, env, time.Minute
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
	output, err := process.CombinedOutput()
	if bytes.Contains(output, []byte("no incident is open")) { // the example is healthy, and the command was understood
		return
	}
	if exit, failed := errors.AsType[*exec.ExitError](err); failed && exit.ExitCode() != 3 && (!interrupted || exit.Exited()) {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
}

// flagsByCommand asks the binary.
func flagsByCommand(t *testing.T) map[string][]string {
	flags := map[string][]string{}
	for _, command := range regexp.MustCompile(`(?m)^([a-z-]+)\t`).FindAllStringSubmatch(inFolder(t, ".", "pawl", "__complete", ""), -1) {
		flags[command[1]] = regexp.MustCompile(`(?m)^--?[a-z-]+`).FindAllString(inFolder(t, ".", "pawl", "__complete", command[1], "-"), -1)
	}
	return flags
}

// TestDocsName holds every mention of a command, also in running text, to the binary, and the other way round.
func TestDocsName(t *testing.T) {
	t.Parallel()
	flags, all, aFlag := flagsByCommand(t), pages(t), regexp.MustCompile(`[ \x60](--?[a-z][a-z-]*)`)
	for path, page := range all {
		for _, mention := range regexp.MustCompile("(?m)(?:`|^|/)pawl ([a-z][a-z-]*)([^`#|\n]*)").FindAllStringSubmatch(page, -1) {
			if flags[mention[1]] == nil {
				t.Errorf("%s: there is no command %s", path, mention[0])
			}
			for _, flag := range aFlag.FindAllStringSubmatch(mention[2], -1) {
				if !slices.Contains(flags[mention[1]], flag[1]) {
					t.Errorf("%s: %s has no flag %s", path, mention[0], flag[1])
				}
			}
		}
	}
	for command, own := range flags {
		row := regexp.MustCompile("(?m)^\\| `" + command + "[ `].*").FindString(all["../../docs/commands.md"])
		listed := []string{"--json", "--stream", "--cpu-profile", "--help"}
		for _, flag := range aFlag.FindAllStringSubmatch(row, -1) {
			if listed = append(listed, flag[1]); !slices.Contains(own, flag[1]) {
				t.Errorf("docs/commands.md gives %s the flag %s", command, flag[1])
			}
		}
		lacks := slices.DeleteFunc(slices.Clone(own), func(flag string) bool { return slices.Contains(listed, flag) || flag[1] != '-' })
		if row == "" || len(lacks) > 0 {
			t.Errorf("docs/commands.md lacks %s %v", command, lacks)
		}
	}
}

func TestDocsLink(t *testing.T) {
	all := pages(t)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(all[path], -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			if link[1] == "" {
				target = path
			}
			_, err := os.Stat(target)
			headings := regexp.MustCompile(`[^\w\n#-]`).ReplaceAllString(strings.ReplaceAll(strings.ToLower(all[target]), " ", "-"), "")
			if err != nil || link[2] != "" && !strings.Contains(headings, "#-"+link[2]+"\n") {
				t.Errorf("%s: the link %s leads nowhere", path, link[0])
			}
		}
	}
	for _, name := range []string{"pawl.service", "kubernetes.yaml"} {
		if content, err := os.ReadFile("../../deploy/" + name); err != nil || !bytes.Contains([]byte(all["../../docs/deploy.md"]), content) {
			t.Errorf("docs/deploy.md does not show deploy/%s as it is", name)
		}
	}
}
