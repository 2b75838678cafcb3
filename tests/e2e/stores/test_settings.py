"""Where credentials come from, the errors for wrong ones, and that no secret gets out."""

import base64

import pytest

from e2e.stores.common import define_one_row, holding, on_every_store, on_s3_and_azure, said
from harness import judge
from harness.flows import flow
from harness.store_proxy import refusal

WRONG = base64.b64encode(b"hush-wrong-6e02c9a4-hush-wrong-6").decode()
SHOWN = "SHOW CREATE SOURCE inbox; DESCRIBE SOURCE inbox; SHOW SOURCES; SHOW FLOWS; DESCRIBE FLOW items"


def with_wrong_secret(store):
    return {name: value.replace(store.SECRET, WRONG) for name, value in store.settings().items()}


def define_reader(project, url, settings):
    options = "".join(f", '{name.lower()}' = {judge.literal(value)}" for name, value in settings.items())
    project.define(
        f"CREATE SOURCE inbox (id BIGINT) TYPE = 'files' WITH 'path' = '{url}', 'format' = 'csv'{options};"
        + flow()
    )


def connection_string(store):
    return (
        f"DefaultEndpointsProtocol=http;AccountName={store.ACCOUNT};AccountKey={store.SECRET};"
        f"BlobEndpoint={store.settings()['AZURE_STORAGE_ENDPOINT']};"
    )


@pytest.mark.parametrize("place", ["home", "named files"])
def test_an_aws_profile_gives_keys_region_and_endpoint(project, store, tmp_path, place):
    folder = tmp_path / ("home/.aws" if place == "home" else "other")
    folder.mkdir(parents=True)
    endpoint = f"endpoint_url = {store.settings()['AWS_ENDPOINT_URL']}"
    (folder / "config").write_text(
        f"[default]\nregion = us-west-2\n{endpoint}\n\n[profile lake]\nregion = {store.REGION}\n{endpoint}\n"
    )
    (folder / "credentials").write_text(
        f"[default]\naws_access_key_id = other\naws_secret_access_key = {WRONG}\n\n"
        f"# For Weir\n[lake]\naws_access_key_id={store.KEY_ID}\naws_secret_access_key = {store.SECRET}\n"
    )
    files = {"AWS_CONFIG_FILE": f"{folder}/config", "AWS_SHARED_CREDENTIALS_FILE": f"{folder}/credentials"}
    project.settings = {"AWS_PROFILE": "lake"} | ({} if place == "home" else files)
    define_one_row(project)
    project.run_once()
    assert project.rows("items") == [(1,)]


@pytest.mark.parametrize("store", ["azure"], indirect=True)
def test_an_azure_connection_string_gives_account_key_and_endpoint(project, store):
    project.settings = {"AZURE_STORAGE_CONNECTION_STRING": connection_string(store)}
    define_one_row(project)
    assert store.SECRET not in said(project.run_once())
    assert project.rows("items") == [(1,)]


@pytest.mark.parametrize(
    ("store", "form"),
    [("s3", "keys"), ("azure", "keys"), ("azure", "connection string"), ("gcs", "keys")],
    indirect=["store"],
)
def test_a_sources_typed_secret_is_used_and_neither_shown_nor_stored(project, store, bucket, form):
    """The environment has another secret, which S3 and Azure refuse."""
    typed = (
        store.settings() if form == "keys" else {"azure_storage_connection_string": connection_string(store)}
    )
    project.settings, project.lake = with_wrong_secret(store), project.folder / "lake"
    del project.environment["WEIR_LAKE"]
    bucket.put("in/1.csv", "id\n1\n")
    define_reader(project, bucket.url("in/"), typed)
    output = said(*(project.weir(*it) for it in (["plan"], ["check"], ["run", "--once"], ["sql", SHOWN])))
    assert judge.query(project.lake / "public/items") == [(1,)]
    assert bucket.url("in/") in output and store.SECRET not in output
    assert holding(store.SECRET, project.lake, project.folder / ".weir") == []


def test_a_source_on_azure_feeds_a_lake_on_s3_and_no_secret_is_kept(project, store, azure):
    other = azure.bucket()
    other.put("in/1.csv", "id\n1\n")
    define_reader(project, other.url("in/"), azure.settings() | {"AZURE_STORAGE_ACCOUNT_KEY": "${KEY}"})
    project.environment["KEY"] = azure.SECRET
    output = said(project.run_once(), project.weir("sql", SHOWN))
    assert project.rows("items") == [(1,)]
    project.copy_lake()
    for secret in (store.SECRET, azure.SECRET):
        assert secret not in output and holding(secret, project.lake, project.folder / ".weir") == []


@on_s3_and_azure
def test_wrong_credentials_are_an_error_with_the_url_and_the_stores_code(project, store, bucket):
    define_one_row(project)
    project.settings = with_wrong_secret(store)
    code = {"s3": "SignatureDoesNotMatch", "az": "AuthorizationFailure"}[store.SCHEME]
    for command in (["check"], ["run", "--once"], ["sql", "SHOW TABLES"]):
        output = said(project.weir(*command, status=1))
        assert bucket.url("lake") in output and code in output and "credentials" in output
        assert WRONG not in output


@on_every_store
def test_a_missing_bucket_is_an_error_and_not_an_empty_lake_or_source(project, store):
    url, code = (
        f"{store.SCHEME}://missing/lake",
        "ContainerNotFound" if store.SCHEME == "az" else "NoSuchBucket",
    )
    define_one_row(project)
    runs = [project.weir(*it, status=1, WEIR_LAKE=url) for it in (["run", "--once"], ["sql", "SHOW TABLES"])]
    define_reader(project, url, {})
    for done in [*runs, project.weir("check", status=1)]:
        assert url in said(done) and code in said(done)


def test_a_token_that_the_store_repeats_is_left_out_of_the_error(project, proxy):
    def repeat(request):
        return refusal(400, "ExpiredToken", f"<Token-0>{request.headers['x-amz-security-token']}</Token-0>")

    define_one_row(project)
    proxy.rule = repeat
    output = said(project.run_once(status=1, AWS_SESSION_TOKEN=WRONG))
    assert proxy.requests[0].headers["x-amz-security-token"] == WRONG
    assert "ExpiredToken" in output and WRONG not in output


@pytest.mark.parametrize("url", ["s3://me:hunter2@{}/in", "s3://{}/in?X-Amz-Signature=hunter2"])
def test_a_url_with_a_password_or_a_query_is_refused_and_not_repeated(project, proxy, bucket, url):
    url = url.format(bucket.name)
    define_one_row(project)
    runs = [project.run_once(status=1, WEIR_LAKE=url), project.weir("--lake", url, "check", status=1)]
    assert proxy.requests == []
    define_reader(project, url, {})
    for done in [*runs, project.weir("apply", status=1)]:
        assert "query" in said(done) and "hunter2" not in said(done)
    assert project.keys() == []


@pytest.mark.parametrize(
    ("option", "advice"),
    [("aws_secret_acess_key", "aws_secret_access_key"), ("azure_storage_account_key", "another kind")],
)
def test_a_setting_without_effect_is_refused(project, bucket, option, advice):
    define_reader(project, bucket.url("in/"), {option: WRONG})
    output = said(project.weir("apply", status=1))
    assert advice in output and WRONG not in output
