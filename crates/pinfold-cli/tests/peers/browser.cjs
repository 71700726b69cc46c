// An operator at the console, in Chromium: `browser.cjs CHROMIUM URL AGENTS_TOKEN OPERATORS_TOKEN MARKUP`.
// One call waits, with MARKUP among its arguments, and one of `read_file` has been denied.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const [executablePath, url, agent, operator, markup] = process.argv.slice(2);

async function main() {
  const browser = await chromium.launch({ executablePath, args: ["--disable-background-networking"] });
  // The page must be safe by itself, so its Content-Security-Policy is off in the first round.
  for (const bypassCSP of [true, false]) {
    const page = await browser.newPage({ bypassCSP, colorScheme: "dark" });
    const [requests, errors] = [[], []];
    page.on("request", (request) => requests.push(request.url()));
    page.on("pageerror", (error) => errors.push(error));
    await page.goto(url);
    await page.getByLabel("Token").fill(agent);
    await page.keyboard.press("Enter");
    await page.getByText("needs the operator's token, from").waitFor();
    await page.keyboard.type(operator);
    await page.keyboard.press("Enter");

    const question = page.locator("#waiting li");
    await question.locator("button:enabled").first().waitFor();
    assert.ok((await question.innerText()).includes(markup.replace("\u202e", "\\u{202e}")));
    await page.locator("#tools li").first().waitFor();
    await page.locator("#decisions summary").first().click();
    assert.equal(await page.locator("main img, main script, main b").count(), 0);
    assert.equal(await page.evaluate(() => window.hacked), undefined);
    assert.deepEqual(requests.filter((request) => !request.startsWith(url) || request.includes("hacked")), []);

    if (bypassCSP) {
      // The control: as markup, the same text does run.
      await page.evaluate((text) => document.body.insertAdjacentHTML("beforeend", text), markup);
      await page.waitForFunction(() => window.hacked);
      await page.close();
      continue;
    }
    await page.keyboard.press("w");
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await page.locator("#answered", { hasText: "Approved" }).waitFor();
    await page.locator("#legend", { hasText: "1 allow" }).waitFor();
    await page.locator("#agents", { hasText: "1 of 10" }).waitFor();
    assert.equal(await question.count(), 0);
    assert.ok((await page.locator("#chart rect").count()) >= 3);

    await page.getByLabel("Verdict", { exact: true }).selectOption("deny");
    assert.match((await page.locator("#decisions li").allInnerTexts()).join("|"), /^[^|]*read_file[^|]*$/);

    await page.getByLabel("Arguments, as JSON").fill('{"command": "cat db/schema/users.sql"}');
    await page.getByRole("button", { name: "Check" }).click();
    await page.locator("#tried", { hasText: "denied by `file:db/schema`" }).waitFor();

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const dark = await background();
    await page.getByRole("button", { name: "Theme" }).click();
    assert.notEqual(await background(), dark);
    assert.deepEqual(errors, []);
  }
  await browser.close();
}

main();
