import pytest

from unsupervised_core.modalities.text.language import many_foreign

ENGLISH = ["Where is my card?", "I cannot log in to my account", "The refund is late"]
GERMAN = ["Wo ist meine Karte?", "Ich kann mich nicht anmelden", "Die Erstattung fehlt noch"]


@pytest.mark.parametrize(
    "texts",
    [
        GERMAN,
        GERMAN + ENGLISH[:2],
        ["mot de passe oublié", "facture erronée", "compte bloqué", "livraison en retard"],
        [
            "我的卡还没到",
            "Карта не пришла",
            "Não consigo entrar na minha conta",
            "パスワードを忘れた",
        ],
    ],
)
def test_texts_mostly_in_other_languages_are_foreign(texts):
    assert many_foreign(texts)


@pytest.mark.parametrize(
    "texts",
    [
        [],
        ENGLISH,
        ENGLISH + GERMAN[:1],
        ENGLISH * 60 + GERMAN * 2,
        ENGLISH * 20 + ["Giulia Bianchi", "Okonkwo", "ok", "asdf", "Kraków", "N/A", "👍"] * 3,
        ["apple", "banana", "piano", "tiger", "sofa", "radio"],
        ["Samsung Galaxy S21 128GB", "USB-C cable 2m", "Nike Air Max 90"],
        [f"SKU-{7919 * number}" for number in range(50)],
        [f"item {number}" for number in range(200)],
        [f"text {number}" for number in range(200)],
        [f"alpha beta gamma {number}" for number in range(200)],
        [f"document {number}" for number in range(200)],
    ],
)
def test_english_and_bare_names_or_codes_are_not(texts):
    assert not many_foreign(texts)


@pytest.mark.parametrize(
    "others",
    [
        GERMAN,
        ["Quiero cerrar mi cuenta", "¿Cuándo llega el pedido?", "No puedo pagar con la tarjeta"],
        ["我的包裹在哪里", "ลืมรหัสผ่านต้องทำอย่างไร", "Где мой заказ?"],
    ],
)
def test_a_minority_of_one_in_seven_is_large(others):
    assert many_foreign(ENGLISH * 24 + others * 4)
