"""A stored conversation whose attachments exceed Lambda's payload limit."""

from shannon_gateway.config.environment import LAMBDA_PAYLOAD_BYTES
from tests.api.dialects import RESPONSES, make_words
from tests.media.files import make_data_url, make_noise_image, save_to_bytes


def make_photo_turn(seed):
    """Return a message with a 2.5 MB photo, and about as many tokens as a real model counts."""
    photo = save_to_bytes(make_noise_image(seed, (64, 64)), "JPEG").ljust(2_500_000, b"\0")
    image = {"type": "input_image", "image_url": make_data_url(photo)}
    return {"role": "user", "content": [image, {"type": "input_text", "text": make_words(500)}]}


def test_chain_of_photos_continues_past_the_payload_limit(gateway, api_client, vllm):
    assert gateway.settings.media_payload_bytes == LAMBDA_PAYLOAD_BYTES
    response_id = None
    for seed in range(2):
        history = [make_photo_turn(seed)]
        response = RESPONSES.send_request(
            api_client, history=history, previous_response_id=response_id
        )
        response_id = response.raw["id"]
    RESPONSES.send_request(api_client, previous_response_id=response_id)
    assert str(vllm.last_request.body["messages"]).count("data:image/jpeg") == 2
