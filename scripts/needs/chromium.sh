# shellcheck shell=bash
# A browser, for the page.
find_chromium() {
  local name
  for name in chromium google-chrome chromium-browser "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"; do
    command -v "$name" && return
  done
  return 1
}
find_chromium >/dev/null || install chromium chromium chromium
PAWL_TEST_CHROMIUM=$(find_chromium) || die "Install Chromium or Google Chrome, and run this again."
export PAWL_TEST_CHROMIUM
