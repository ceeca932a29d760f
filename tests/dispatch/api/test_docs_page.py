import pytest

from dispatch.models import Task


@pytest.mark.browser
@pytest.mark.database_free
def test_the_docs_start_a_task_under_a_strict_policy(live_server, browse, owner):
    page = browse(f"{live_server.url}/login/", owner, color_scheme="dark")
    complaints, fetched = [], []
    page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
    page.on("request", lambda request: fetched.append(request.url))
    policy = page.goto(f"{live_server.url}/api/docs/").headers["content-security-policy"]
    start = page.locator("#operations-tasks-start_task")
    start.locator(".opblock-summary-control").click()
    start.get_by_role("button", name="Try it out").click()
    start.locator("textarea").fill('{"agent": "echo", "goal": "From the docs"}')
    start.get_by_role("button", name="Execute").click()
    start.locator(".live-responses-table").wait_for()

    assert page.locator("html.dark-mode").count() == 1
    assert "script-src 'self';" in policy and "unsafe" not in policy
    assert (complaints, Task.objects.get().goal) == ([], "From the docs")
    assert all(url.startswith((live_server.url, "data:")) for url in fetched)


def test_only_the_pages_own_files_are_served(client, owner):
    client.force_login(owner)
    assert client.get("/api/docs/docs.js").status_code == 200
    assert client.get("/api/docs/urls.py").status_code == 404
