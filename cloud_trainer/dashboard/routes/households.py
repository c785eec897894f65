"""Households."""

from typing import Annotated

from fastapi import Query, Request, Response

from cloud_trainer.dashboard.access import State
from cloud_trainer.dashboard.queries.household import Household, HouseholdQuestion, household
from cloud_trainer.dashboard.queries.households import (
    Households,
    HouseholdsQuestion,
    all_households,
    find_households,
)
from cloud_trainer.dashboard.rendering import CsvResponse, as_csv, render
from cloud_trainer.dashboard.routes.common import PathId, routers

api, pages = routers("Households")
Search = Annotated[HouseholdsQuestion, Query()]
Asked = Annotated[HouseholdQuestion, Query()]


@api.get("/households")
def get_households(state: State, question: Search) -> Households:
    """Search, filter and sort the households."""
    return find_households(state, question)


@api.get("/households.csv", response_class=CsvResponse)
def get_households_csv(state: State, question: Search) -> Response:
    """Every household that matches, whatever the page."""
    return as_csv("households.csv", all_households(state, question))


@api.get("/households/{household_id}")
def get_household(state: State, household_id: PathId, question: Asked) -> Household:
    """A household's energy by appliance, cost, coverage, segment, place among similar homes, and alerts."""
    return household(state, household_id, question)


@pages.get("/households")
def households_page(request: Request, state: State, question: Search) -> Response:
    return render(request, "households.html", data=get_households(state, question), question=question)


@pages.get("/households/{household_id}")
def household_page(request: Request, state: State, household_id: PathId, question: Asked) -> Response:
    return render(request, "household.html", data=get_household(state, household_id, question), question=question)
