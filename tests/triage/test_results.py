import pytest

from tests.spans import last, tool


def verdict(name, returned, **arguments):
    return last(tool(name, arguments or {"id": "P-7731"}, returned)).split()[0]


@pytest.mark.parametrize(
    "returned",
    [
        "Error al consultar el pedido: servicio caído",
        "Erreur : service en panne",
        "Fehler: Dienst gestört",
        "Erro: serviço fora do ar",
        "Errore: servizio fermo",
        "Ошибка: сервис остановлен",
        "错误：服务已停止",
        "エラー：サービス停止中",
        "エラーが発生しました。",
        "오류: 서비스 중단",
        "❌ Error: down",
        "**Error**: down",
        "requests.exceptions.ConnectionError: host is down",
        "HTTP 503 from upstream",
        {"Success": "False"},
        {"fehler": "Dienst gestört"},
        {"error-message": "down"},
    ],
)
def test_a_labelled_error_is_bad_in_any_language(returned):
    assert verdict("get_parcel", returned) == verdict("cancel_parcel", returned) == "BAD"


@pytest.mark.parametrize(
    "returned",
    [
        "Parcel P-7731 does not exist.",
        "No parcel with id P-7731",
        "You need a paid plan for that.",
        "The argument 'depot' is required",
        "Rate limited; wait 30 s",
        "Der Dienst ist derzeit nicht erreichbar (Code 17).",
        "Le colis P-7731 est introuvable.",
        "No se pudo conectar al puerto 5432.",
        "未找到包裹P-7731",
        "接続がタイムアウトしました（30秒）",
        "Usługa jest chwilowo niedostępna",
        "Błąd: brak paczki P-7731",
        "Hata: 17 numaralı servis kapalı",
        "الخدمة غير متاحة حاليا",
        "ToolResult(success=False, data=None)",
        "ok=False reason='depot closed at 5'",
        "status: error\ncode: 17",
        "<response><status>failure</status><code>17</code></response>",
        "<html><head><title>502 Bad Gateway</title></head>" + "<p>nginx</p>" * 50,
        {"result": {"error": {"code": 17}}, "id": 1, "jsonrpc": "2.0"},
        {"code": 40001, "msg": "签名无效", "data": None},
        {"status": "not_found"},
        {"code": -32000, "message": "Server closed"},
        {"err_no": 5, "err_msg": "db down"},
        {"isError": False, "content": [{"type": "text", "text": "Unknown parcel 12"}]},
        {"message": "Not Found", "documentation_url": "https://docs.example.com"},
        {"type": "error", "text": "depot closed"},
        {"detail": [{"loc": ["id"], "msg": "field required", "type": "missing"}]},
        [{"error": "down"}, {"error": "down"}],
        '"Error: depot closed"',
    ],
)
def test_a_failure_in_other_words_is_never_ok(returned):
    assert "OK" not in (verdict("get_parcel", returned), verdict("cancel_parcel", returned))


@pytest.mark.parametrize(
    "returned",
    [
        "Card has insufficient funds (balance 3.20).",
        "Awaiting approval from a manager",
        "The bank said 51.",
        "Payment was not completed.",
        "Nothing was charged.",
        "0 rows updated",
        "Zahlung abgelehnt",
        "Kortet avvisades",
        "余额不足，支付未完成",
        "false",
        "402",
        "The card would be charged in live mode",
        {"code": "51"},
        {"accepted": [], "rejected": ["ch_1"]},
        {"charged": False},
        {"updated": 0},
        {"id": "ch_1", "amount": 500, "status": "requires_action"},
        {"id": "ch_1", "amount": 500, "status": "card_declined"},
        {"id": "ch_1", "amount": 500, "status": "canceled"},
        {"id": "ch_1", "approved": False},
        {"id": "ch_1", "message": "Your card was declined."},
        {"message": "Come back on Monday"},
        {"result": "declined", "attempt": 1},
    ],
)
def test_a_write_that_does_not_show_success_is_not_ok(returned):
    assert verdict("charge_card", returned) != "OK"


@pytest.mark.parametrize(
    "returned",
    [
        "OK",
        "ch_3Nq81",
        "Charged $5.00 to the card.",
        "Pago realizado con éxito",
        "Paiement effectué",
        "Zahlung erfolgreich",
        "支付成功",
        "決済が完了しました",
        "true",
        {"id": "ch_1", "amount": 500},
        {"id": "ch_1", "status": "succeeded", "refunded": False},
        {"status": 201},
        {"success": True, "message": "See you on Monday"},
    ],
)
def test_a_write_that_shows_success_is_ok(returned):
    assert verdict("charge_card", returned) == "OK"


@pytest.mark.parametrize(
    ("name", "returned"),
    [
        ("read_file", "Error: disk full\nretrying"),
        ("read_file", "ValueError: bad input"),
        ("fetch_url", "404 Not Found is an HTTP status code that means the page is gone."),
        ("get_ticket", "Error: cannot print from the third floor"),
        ("get_commit", "Failed to parse dates before 1970"),
        ("get_last_line", "[ERROR] 02:10:04 export refused"),
        ("search_kb", "Error: E1042 means that the tray is empty.\nRefill it."),
        ("translate", "Erreur : fichier introuvable"),
        ("run_python", "Traceback (most recent call last):\nZeroDivisionError: division by zero"),
        ("get_metrics", "Errors: 3\nRequests: 912"),
        ("create_ticket", "Created #12: Error: cannot print"),
    ],
)
def test_an_error_that_a_tool_only_read_is_not_bad(name, returned):
    assert verdict(name, returned) != "BAD"


def test_a_json_files_content_is_not_the_tools_error_but_a_line_that_names_the_file_is():
    assert verdict("read_file", {"error": "quota"}, path="reply.json") == "UNCERTAIN"
    assert verdict("read_file", "Error: no such file: a.txt", path="a.txt") == "BAD"


def test_a_result_that_quotes_its_call_is_judged_without_the_quotation():
    assert verdict("create_ticket", "Created 'Login failed'", title="Login failed") == "OK"


@pytest.mark.parametrize("returned", ["No parcels found.", "Keine Treffer", "没有找到结果", "Aucun résultat trouvé"])
def test_only_a_search_may_find_nothing(returned):
    assert (verdict("search_parcels", returned), verdict("get_parcel", returned)) == ("OK", "UNCERTAIN")
