"""The web tools, against loopback servers and an injected resolver only."""

import gzip
import json

import pytest
from aiohttp import web

from andy_tools import Permissions, Refuse, ToolExecutor, ToolRegistry, http_tool
from andy_tools.builtin.fetching import is_public

PAGE = """<html><head><title>Fares</title><style>p{}</style><script>hidden()</script></head><body>
<h2>Zone  1</h2><p>A ticket
 costs 2&nbsp;€. <a href="/more">More</a></p><ul><li>Bus<li>Tram</ul><pre>a\n  b</pre>"""


@pytest.fixture
async def site():
    """Yields a URL maker, which also lists the requests."""

    async def handle(request):
        url.hits.append(request.raw_path)
        match request.path:
            case "/page":
                return web.Response(body=PAGE.encode(), content_type="text/html")
            case "/long":
                return web.Response(text="".join(f"line {n}\n" for n in range(4000)))
            case "/bomb":
                return web.Response(
                    body=gzip.compress(b"a" * 50_000_000), headers={"Content-Encoding": "gzip"}
                )
            case "/deep":
                return web.Response(text="<div>" * 100_000 + "bottom", content_type="text/html")
            case "/go":
                return web.Response(
                    status=302, headers={"Location": request.query.get("to", "/go")}
                )
            case "/drop":
                request.transport.close()
            case "/missing":
                return web.Response(status=404, text="No such page")
        return web.json_response(
            [request.method, request.raw_path, await request.text(), request.headers.get("X-Key")]
        )

    def url(path, host="site.test"):
        return f"http://{host}:{port}{path}"

    runner, url.hits = web.ServerRunner(web.Server(handle)), []
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = runner.addresses[0][1]
    yield url
    await runner.cleanup()


async def resolver(host):
    assert host.endswith(".test")
    return ["127.0.0.1"]


@pytest.fixture
async def use(builtins):
    return await builtins(
        {"resolver": resolver}, allow=["*"], private_hosts=["site.test", "other.test"]
    )


async def test_a_page_is_fetched_as_readable_text(use, site):
    text = (await use("web_fetch", url=site("/page"))).text
    sentence = f"A ticket costs 2 €. More ({site('/more')})"
    assert text.split("\n\n") == ["Fares", "## Zone 1", sentence, "- Bus\n- Tram", "a\n  b"]
    assert "No such page" in (await use("web_fetch", url=site("/missing"))).text


async def test_long_and_hostile_pages_are_bounded(use, site):
    assert (await use("web_fetch", url=site("/long"))).text.endswith(
        "page 1 of 3. Go on with page=2.]"
    )
    assert (await use("web_fetch", url=site("/long"), page=3)).text.endswith("line 3999\n")
    assert "page 1 of 334" in (await use("web_fetch", url=site("/bomb"))).text
    assert not (await use("web_fetch", url=site("/deep"))).is_error
    assert "over 5 redirects" in (await use("web_fetch", url=site("/go"))).text


async def test_a_request_carries_its_method_headers_and_body(use, site):
    result = await use(
        "http_request", url=site("/echo"), method="POST", headers={"x-key": "k"}, body={"a": 1}
    )
    assert json.loads(result.text.partition("\n")[2]) == ["POST", "/echo", '{"a":1}', "k"]
    assert (
        await use("http_request", url=site("/echo"), headers={"X-Key": "a\r\nInjected: 1"})
    ).is_error


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_a_lost_reply_is_unknown_and_never_sent_again(use, site, method):
    assert (await use("http_request", url=site("/drop"), method=method)).outcome_unknown
    assert site.hits == ["/drop"]


@pytest.mark.parametrize("host", ["127.0.0.1", "inner.test", "[::ffff:127.0.0.1]"])
@pytest.mark.parametrize("redirected", [False, True])
async def test_private_addresses_are_refused_after_dns_and_on_redirects(
    use, site, host, redirected
):
    target = site("/secret", host)
    result = await use("web_fetch", url=site(f"/go?to={target}") if redirected else target)
    assert "private address" in result.text and "/secret" not in site.hits


@pytest.mark.parametrize(
    "address",
    [
        "10.0.0.1",
        "172.16.0.1",
        "192.168.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "::",
        "fe80::1%eth0",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ],
)
def test_which_addresses_count_as_private(address):
    # Asked of the rule itself, so that nothing is ever dialled.
    assert not is_public(address) and is_public("93.184.216.34") and is_public("2606:2800:220:1::")


async def test_a_network_can_be_allowed(builtins, site):
    use = await builtins(allow=["web_fetch"], private_hosts=["127.0.0.0/8"])
    assert not (await use("web_fetch", url=site("/page", "127.0.0.1"))).is_error


async def test_a_redirect_to_another_host_drops_headers_and_needs_its_own_permission(
    builtins, use, site
):
    url = site(f"/go?to={site('/echo', 'other.test')}")
    assert (await use("http_request", url=url, headers={"X-Key": "k"})).text.endswith("null]")
    narrow = await builtins(
        {"resolver": resolver}, allow=["web_fetch(site.test)"], private_hosts=["*.test"]
    )
    assert (
        "needs permission" in (await narrow("web_fetch", url=url)).text
        and site.hits.count("/echo") == 1
    )


@pytest.mark.parametrize(
    "permissions, host, path, runs",
    [
        ({}, "site.test", "/page", False),
        ({"allow": ["web_fetch(*.TEST)"]}, "site.test", "/page", True),
        ({"allow": ["web_fetch(*.site.test)"]}, "other.test", "/a.site.test", False),
        ({"allow": ["web_fetch(site.test)"]}, "site.test@other.test", "/page", False),
        ({"allow": ["web_fetch(https://site.test)"]}, "site.test", "/page", False),
        ({"allow": ["web_fetch(site.test/docs/*)"]}, "site.test", "/docs/a", True),
        ({"allow": ["web_fetch(site.test/docs/*)"]}, "site.test", "/docs/%2e%2e/page", False),
        ({"allow": ["*"], "deny": ["http_request(site.test)"]}, "SITE.test", "/page", False),
        ({"allow": ["*"], "network": False}, "site.test", "/page", False),
    ],
)
async def test_rules_on_urls(builtins, site, permissions, host, path, runs):
    use = await builtins({"resolver": resolver}, private_hosts=["*.test"], **permissions)
    result = await use("web_fetch", url=site(path, host))
    assert (bool(site.hits), "refused" not in result.text) == (runs, runs)


async def test_only_http_urls_are_fetched(use, folder):
    assert (
        "not an http" in (await use("web_fetch", url=f"file://{folder}/../outside/marker.txt")).text
    )


async def test_search_goes_through_the_host_s_provider_and_the_gate(builtins):
    async def search(query):
        return [{"title": query}]

    assert (
        "web_search"
        in (await (await builtins({"web_search": search}))("web_search", query="q")).text
    )
    use = await builtins({"web_search": search}, allow=["web_search"])
    assert (await use("web_search", query="q")).text == '[{"title":"q"}]'


async def test_ask_user_goes_to_the_prompt(builtins, use):
    async def prompt(question):
        return question.options[1] if question.options else Refuse("Not now.")

    asking = await builtins({"prompt": prompt})
    assert (await asking("ask_user", question="Which?", options=["red", "blue"])).text == "blue"
    assert "Not now." in (await asking("ask_user", question="Why?")).text
    assert "nobody to ask" in (await use("ask_user", question="Why?")).text


async def test_an_endpoint_becomes_a_tool(site):
    schema = {
        "properties": {"id": {"type": "string"}, "n": {"type": "integer"}},
        "required": ["id"],
    }
    tools = [
        http_tool(
            method,
            site("/orders/{id}", "127.0.0.1"),
            name=method,
            parameters=schema,
            headers={"X-Key": "key-0123456789"},
        )
        for method in ("GET", "POST", "DELETE")
    ]
    executor = ToolExecutor(ToolRegistry(tools))

    async def echoed(name):
        return json.loads(
            (await executor.execute(name, {"id": "a/../b?c", "n": 2})).text.partition("\n")[2]
        )

    assert await echoed("GET") == ["GET", "/orders/a%2F..%2Fb%3Fc?n=2", "", "[redacted]"]
    assert (await echoed("POST"))[1:3] == ["/orders/a%2F..%2Fb%3Fc", '{"n":2}']
    offline = ToolExecutor(ToolRegistry(tools), permissions=Permissions(network=False))
    for refused in (
        executor.execute("DELETE", {"id": "a"}),
        executor.execute("GET", {"id": ".."}),
        offline.execute("GET", {"id": "a"}),
    ):
        assert (await refused).is_error
    assert len(site.hits) == 2
