package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/pawl/pawl/internal/testkit"
)

var screenshot = flag.String("screenshot", "", "write the README's picture of the page to this file")

func TestPage(t *testing.T) {
	e := watching(t)
	var tabs sync.Map
	tabOf := func(ts *testscript.TestScript) context.Context {
		tab, _ := tabs.Load(ts)
		return tab.(context.Context)
	}
	do := func(ts *testscript.TestScript, actions ...chromedp.Action[chromedp.Void]) {
		ts.Check(chromedp.Do(tabOf(ts), actions...))
	}
	evaluate := func(ts *testscript.TestScript, expression string) string {
		text, err := chromedp.Run(tabOf(ts), chromedp.Evaluate[string]("String("+expression+")"))
		ts.Check(err)
		return text
	}
	// browse: opens $PAGE in Chromium, which can reach nothing else. An exception in the page fails the test.
	e.commands["browse"] = func(ts *testscript.TestScript, _ []string) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		ctx, quit := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
			chromedp.ExecPath(testkit.Env(t, "PAWL_TEST_CHROMIUM")), chromedp.NoSandbox, chromedp.WSURLReadTimeout(2*time.Minute), chromedp.Flag("no-proxy-server", true),
			chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("disable-component-update", true))...)
		tab, shut := chromedp.NewContext(ctx)
		ts.Defer(func() { shut(); quit(); cancel() })
		ts.Check(chromedp.Listen(tab, func(event any) {
			if thrown, is := event.(*runtime.EventExceptionThrown); is {
				t.Errorf("the page threw %v", thrown.ExceptionDetails)
			}
		}))
		tabs.Store(ts, tab)
		do(ts, chromedp.EmulateViewport(1360, 900), chromedp.Navigate(ts.Getenv("PAGE")))
	}
	// sees SELECTOR COUNT [TEXT]: the page comes to have so many such elements with the text
	e.commands["sees"] = func(ts *testscript.TestScript, args []string) {
		count := fmt.Sprintf("[...document.querySelectorAll(%q)].filter(node => node.textContent.includes(%q)).length", args[0], append(args, "")[2])
		var got, text string
		defer func() {
			if got != args[1] {
				ts.Logf("it has %s, and says:\n%s", got, text)
			}
		}()
		testkit.Await(failing{t, ts}, fmt.Sprint(args), func() bool {
			got, text = evaluate(ts, count), evaluate(ts, "document.body.innerText")
			return got == args[1]
		})
	}
	// click SELECTOR
	e.commands["click"] = func(ts *testscript.TestScript, args []string) { do(ts, chromedp.Click(chromedp.CSS(args[0]))) }
	// enter SELECTOR TEXT
	e.commands["enter"] = func(ts *testscript.TestScript, args []string) {
		evaluate(ts, fmt.Sprintf("document.querySelector(%q).value = ''", args[0]))
		do(ts, chromedp.SendKeys(chromedp.CSS(args[0]), args[1]+"\r"))
	}
	// shoot: takes the picture, if one is wanted
	e.commands["shoot"] = func(ts *testscript.TestScript, _ []string) {
		if *screenshot != "" {
			evaluate(ts, "scrollTo(0, 0)")
			picture, err := chromedp.Run(tabOf(ts), chromedp.FullScreenshot(100))
			ts.Check(err)
			ts.Check(os.WriteFile(*screenshot, picture, 0o600))
		}
	}
	// trade FIRST LAST: writes each day's file of a shop that has a weekly rhythm, growth and noise
	e.commands["trade"] = func(ts *testscript.TestScript, args []string) {
		for day := parseDay(ts, args[0]); !day.After(parseDay(ts, args[1])); day = day.AddDate(0, 0, 1) {
			noise := rand.New(rand.NewPCG(uint64(day.Unix()), 0)).NormFloat64()
			writeOrders(ts, day, day, int([]float64{0, 10, 9, 9.5, 11, 14, 6}[day.Weekday()]*(60+float64(day.YearDay())/4+3*noise)))
		}
	}
	e.scripts(t, "sqlite", "page")
}
