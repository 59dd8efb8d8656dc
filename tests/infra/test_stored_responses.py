"""The bucket of stored responses."""


def test_bucket_is_private_unversioned_and_expires_objects(default_template):
    name = default_template.get_environment("api")["SHANNON_RESPONSE_BUCKET"]
    bucket = default_template.find_resources("S3::Bucket")[name]
    assert bucket["LifecycleConfiguration"]["Rules"] == [
        {"ExpirationInDays": 30, "Status": "Enabled"}
    ]
    assert set(bucket["PublicAccessBlockConfiguration"].values()) == {True}
    assert "VersioningConfiguration" not in bucket  # a deleted response would remain as a version
    for function in ("console", "media"):
        assert not [
            resource for _, resource in default_template.get_grants(function) if name in resource
        ]
