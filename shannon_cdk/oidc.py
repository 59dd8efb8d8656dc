"""The console's OpenID provider: the operator's own, or a Cognito user pool with managed login."""

from aws_cdk import Aws, CfnOutput, Fn, RemovalPolicy, Stack
from aws_cdk import aws_cognito as cognito
from constructs import Construct

from shannon_cdk.common import acknowledge_finding
from shannon_gateway.config import Console


def configure_oidc(
    scope: Construct, console: Console, public_url: str, *, depends_on: Construct, brand_name: str
) -> dict[str, str]:
    """Return the console's OIDC variables. Create a user pool if `console.issuer` is not set."""
    issuer, client_id = console.issuer, console.client_id
    if not issuer:
        pool = _UserPool(scope, console.open_sign_up, public_url, brand_name)
        pool.node.add_dependency(depends_on)
        issuer, client_id = pool.issuer, pool.client_id
    environment = {
        "SHANNON_PUBLIC_URL": public_url,
        "SHANNON_OIDC_ISSUER": issuer,
        "SHANNON_OIDC_CLIENT_ID": client_id,
        "SHANNON_OIDC_CLIENT_SECRET": console.client_secret,
    }
    return {name: value for name, value in environment.items() if value}


class _UserPool(Construct):
    def __init__(
        self, scope: Construct, open_sign_up: bool, public_url: str, brand_name: str
    ) -> None:
        super().__init__(scope, "SignIn")
        pool = self._create_user_pool(open_sign_up, public_url, brand_name)
        client = pool.add_client(
            "Console",
            o_auth=cognito.OAuthSettings(
                flows=cognito.OAuthFlows(authorization_code_grant=True),
                scopes=[cognito.OAuthScope.OPENID, cognito.OAuthScope.EMAIL],
                callback_urls=[f"{public_url}/console/callback"],
                logout_urls=[f"{public_url}/console/"],
            ),
            prevent_user_existence_errors=True,
        )
        # The prefix must be unique across all AWS accounts, so it uses the UUID in the stack id.
        prefix = f"shannon-{Fn.select(2, Fn.split('/', Aws.STACK_ID))}"
        pool.add_domain(
            "Domain",
            cognito_domain=cognito.CognitoDomainOptions(domain_prefix=prefix),
            managed_login_version=cognito.ManagedLoginVersion.NEWER_MANAGED_LOGIN,
        )
        cognito.CfnManagedLoginBranding(
            self,
            "Pages",
            user_pool_id=pool.user_pool_id,
            client_id=client.user_pool_client_id,
            use_cognito_provided_values=True,
        )
        CfnOutput(self, "UserPoolId", key="UserPoolId", value=pool.user_pool_id)
        self.issuer = pool.user_pool_provider_url
        self.client_id = client.user_pool_client_id

    def _create_user_pool(
        self, open_sign_up: bool, public_url: str, brand_name: str
    ) -> cognito.UserPool:
        pool = cognito.UserPool(
            self,
            "Users",
            user_pool_name=Stack.of(self).stack_name,
            feature_plan=cognito.FeaturePlan.ESSENTIALS,
            self_sign_up_enabled=open_sign_up,
            user_invitation=cognito.UserInvitationConfig(
                email_subject=f"Your invitation to {brand_name}",
                email_body=f"Sign in at {public_url}/console/ as {{username}}, "
                "with this temporary password: {####}",
            ),
            sign_in_aliases=cognito.SignInAliases(email=True),
            sign_in_case_sensitive=False,
            auto_verify=cognito.AutoVerifiedAttrs(email=True),
            keep_original=cognito.KeepOriginalAttrs(email=True),
            account_recovery=cognito.AccountRecovery.EMAIL_ONLY,
            password_policy=cognito.PasswordPolicy(
                min_length=12,
                require_digits=True,
                require_lowercase=True,
                require_uppercase=True,
                require_symbols=True,
            ),
            deletion_protection=True,
            removal_policy=RemovalPolicy.RETAIN,
        )
        acknowledge_finding(pool, "COG2", "An operator who requires MFA names their own provider.")
        acknowledge_finding(
            pool, "COG8", "Threat protection needs the Plus plan, which has no free tier."
        )
        return pool
