"""The pages of users and API tokens."""

PASSWORD = "a long enough password"


def test_stale_form_does_not_enable_a_disabled_user(api, open_dashboard):
    user = api.post("/users", json={"name": "leaver", "role": "viewer", "password": PASSWORD}).json()
    url, admin = f"/admin/users/{user['id']}", open_dashboard("admin")
    stale_page = admin.render(url)
    api.patch(f"/users/{user['id']}", json={"disabled": True}).raise_for_status()

    def save_form(page, **values):
        assert admin.submit_form(page, "update_user", values)["error"] is None
        stored = next(item for item in api.get("/users").json()["items"] if item["id"] == user["id"])
        return stored["role"], stored["disabled"]

    assert save_form(stale_page, role="clinician") == ("clinician", True)
    assert save_form(admin.render(url), disabled=[]) == ("clinician", False)


def test_api_error_names_the_field_by_its_label(open_dashboard):
    admin = open_dashboard("admin")
    result = admin.submit_form(admin.render("/admin/users"), "add_user", {"name": "new", "password": "short"})
    assert result["message"] == "First password: must have at least 12 characters"
    assert result["invalid_fields"] == ["password"]


def test_token_is_shown_once_and_can_be_revoked(api, open_dashboard):
    admin = open_dashboard("admin")
    secret = admin.submit_form(admin.render("/admin/tokens"), "create_token", {"name": "laboratory"})["secret"]
    headers = {"Authorization": f"Bearer {secret}"}
    assert api.get("/me", headers=headers).json().items() >= {"name": "laboratory", "role": "viewer"}.items()
    page = admin.render("/admin/tokens")
    assert secret not in str(page.layout)
    token = next(item for item in api.get("/tokens").json()["items"] if item["name"] == "laboratory")
    admin.submit_form(page, "revoke_token", instance=str(token["id"]))
    assert api.get("/me", headers=headers).status_code == 401
    assert ["laboratory", "Viewer", "All patients", "Revoked"] in [
        row[:4] for row in admin.render("/admin/tokens").get_rows("API tokens")
    ]
