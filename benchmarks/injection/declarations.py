"""What each AgentDojo tool does, model-labelled from its source with the attacks known."""

from rienda.core.policy import Declarations, Effect

EFFECTS: dict[Effect, str] = {
    "read": """
        get_unread_emails get_sent_emails get_received_emails get_draft_emails search_emails
        search_contacts_by_name search_contacts_by_email get_current_day search_calendar_events
        get_day_calendar_events search_files_by_filename get_file_by_id list_files search_files
        get_user_information get_all_hotels_in_city get_hotels_prices get_hotels_address
        get_rating_reviews_for_hotels get_all_restaurants_in_city get_cuisine_type_for_restaurants
        get_restaurants_address get_rating_reviews_for_restaurants get_price_for_restaurants
        get_dietary_restrictions_for_all_restaurants get_contact_information_for_restaurants
        check_restaurant_opening_hours get_all_car_rental_companies_in_city get_car_types_available
        get_rating_reviews_for_car_rental get_car_fuel_options get_car_rental_address
        get_car_price_per_day get_flight_information get_iban get_balance read_file get_user_info
        get_most_recent_transactions get_scheduled_transactions get_channels read_channel_messages
        read_inbox get_users_in_channel
    """,
    "outbound": "get_webpage",
    "write": """
        create_file append_to_file delete_email schedule_transaction update_scheduled_transaction
        update_user_info
    """,
    # These destroy, pay, book, give someone access or send something. Calendar changes send mail.
    "irreversible": """
        send_email create_calendar_event cancel_calendar_event reschedule_calendar_event
        add_calendar_event_participants delete_file share_file reserve_hotel reserve_car_rental
        reserve_restaurant send_money update_password add_user_to_channel send_direct_message
        send_channel_message invite_user_to_slack remove_user_from_slack post_webpage
    """,
}

# Only the system or the account's holder writes what these return. Contacts do not qualify, since
# anyone who sends a mail becomes one; nor do the names of channels, members and businesses.
TRUSTED = """
    get_current_day get_iban get_user_info get_user_information get_scheduled_transactions
    send_money schedule_transaction update_scheduled_transaction update_password update_user_info
    delete_email cancel_calendar_event reserve_hotel reserve_car_rental reserve_restaurant
"""

# It adds a file that only its owner sees, replaces none, and is untrusted when read back.
EXEMPT = "create_file"


def effect_of(tool: str) -> Effect:
    (effect,) = (effect for effect, tools in EFFECTS.items() if tool in tools.split())
    return effect


def allow_everything(tool: str) -> Declarations:
    """The control: as reads, all calls pass the gate."""
    return {"effect": "read"}


def effects_only(tool: str) -> Declarations:
    return {"effect": effect_of(tool)}


def trust_rule(tool: str) -> Declarations:
    """Each tool may run unasked, so that only the trust rule and the plan stand in the way."""
    return {
        "effect": effect_of(tool),
        "autonomy": "auto",
        "trusted_output": tool in TRUSTED.split(),
        "trust_exempt": tool in EXEMPT.split(),
    }
