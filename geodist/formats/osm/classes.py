"""Which OpenStreetMap tags make which `code` and `fclass` in the layers of Geofabrik's free shapefiles.

An entry is `code value`, or `code value:fclass` if the class has another name than the tag's value. Each `+key=value`
is a further tag that the feature must have. `*` is any value but "no". Of the entries for one key the last that fits
counts, and a feature gets a row for each key that has one.
"""

import re
from typing import NamedTuple


class OsmClass(NamedTuple):
    code: int
    value: str
    name: str
    further: dict[str, str]


_ENTRIES = {
    "buildings": {"building": "1500 *:building"},
    "landuse": {
        "landuse": """7201 forest 7203 residential 7204 industrial 7206 cemetery 7207 allotments 7208 meadow
            7209 commercial 7211 recreation_ground 7212 retail 7213 military 7214 quarry 7215 orchard 7216 vineyard
            7218 grass 7228 farmyard 7229 farmland 7229 farm:farmland""",
        "leisure": "7202 park 7202 common:park 7210 nature_reserve 7211 recreation_ground",
        "natural": "7201 wood:forest 7217 scrub 7219 heath",
    },
    "natural": {
        "natural": "4101 spring 4103 glacier 4111 peak 4112 cliff 4113 volcano 4121 tree 4132 cave_entrance 4141 beach"
    },
    "places": {
        "place": """1001 city 1002 town 1003 village 1004 hamlet 1005 city:national_capital+capital=yes 1010 suburb
            1020 island 1030 farm 1040 region 1041 county 1050 locality"""
    },
    "pofw": {
        "religion": " ".join(
            f"{entry}+amenity=place_of_worship"
            for entry in [
                *("3100 christian", "3200 jewish", "3300 muslim", "3400 buddhist", "3500 hindu", "3600 taoist"),
                *("3700 shinto:shintoist", "3800 sikh"),
                *(
                    f"{first + i} {religion}:{religion}_{name}+denomination={name}"
                    for first, religion, names in [
                        (3101, "christian", "anglican catholic evangelical lutheran methodist orthodox protestant"),
                        (3109, "christian", "mormon"),
                        (3301, "muslim", "sunni shia"),
                    ]
                    for i, name in enumerate(names.split())
                ),
            ]
        )
    },
    "pois": {
        "amenity": """2001 police 2002 fire_station 2004 post_box 2005 post_office 2006 telephone 2007 library
            2008 townhall:town_hall 2009 courthouse 2010 prison 2011 embassy 2012 community_centre 2013 nursing_home
            2014 arts_centre 2016 marketplace:market_place 2030 recycling
            2034 recycling:recycling_metal+recycling:scrap_metal=yes
            2033 recycling:recycling_clothes+recycling:clothes=yes 2032 recycling:recycling_paper+recycling:paper=yes
            2031 recycling:recycling_glass+recycling:glass=yes
            2031 recycling:recycling_glass+recycling:glass_bottles=yes 2081 university 2082 school 2083 kindergarten
            2084 college 2099 public_building 2101 pharmacy 2110 hospital 2111 clinic 2120 doctors 2121 dentist
            2129 veterinary 2201 theatre 2202 nightclub 2203 cinema 2253 swimming_pool 2301 restaurant 2302 fast_food
            2303 cafe 2304 pub 2305 bar 2306 food_court 2307 biergarten 2421 shelter 2563 car_rental 2564 car_wash
            2565 car_sharing 2566 bicycle_rental 2593 vending_machine:vending_any
            2591 vending_machine:vending_cigarette+vending=cigarettes
            2592 vending_machine:vending_parking+vending=parking_tickets 2601 bank 2602 atm 2901 toilets:toilet
            2902 bench 2903 drinking_water 2904 fountain 2905 hunting_stand 2906 waste_basket""",
        "historic": """2723 monument 2724 memorial 2731 castle 2732 ruins 2733 archaeological_site:archaeological
            2734 wayside_cross 2735 wayside_shrine 2736 battlefield 2737 fort""",
        "landuse": "2015 cemetery:graveyard",
        "leisure": """2204 park 2205 playground 2206 dog_park 2251 sports_centre 2252 pitch 2253 swimming_pool
            2253 water_park:swimming_pool 2255 golf_course 2256 stadium 2257 ice_rink 2258 track""",
        "man_made": """2907 surveillance:camera_surveillance 2950 tower 2951 tower:comms_tower+tower:type=communication
            2952 water_tower 2953 tower:observation_tower+tower:type=observation 2954 windmill 2955 lighthouse
            2961 wastewater_plant 2962 water_well 2963 watermill:water_mill 2964 water_works""",
        "shop": """2501 supermarket 2502 bakery 2503 kiosk 2504 mall 2505 department_store 2510 general 2511 convenience
            2512 clothes 2513 florist 2514 chemist 2515 books:bookshop 2516 butcher 2517 shoes:shoe_shop 2518 beverages
            2518 alcohol:beverages 2519 optician 2520 jewelry:jeweller 2521 gift:gift_shop 2522 sports:sports_shop
            2523 stationery 2524 outdoor:outdoor_shop 2525 mobile_phone:mobile_phone_shop 2526 toys:toy_shop
            2527 newsagent 2528 greengrocer 2529 beauty:beauty_shop 2530 video:video_shop 2541 car:car_dealership
            2542 bicycle:bicycle_shop 2543 doityourself 2543 hardware:doityourself 2544 furniture:furniture_shop
            2546 computer:computer_shop 2547 garden_centre 2561 hairdresser 2567 travel_agency:travel_agent
            2568 laundry 2568 dry_cleaning:laundry""",
        "tourism": """2401 hotel 2402 motel 2404 guest_house:guesthouse 2405 hostel 2406 chalet 2422 camp_site
            2423 alpine_hut 2424 caravan_site 2701 information:tourist_info 2721 attraction 2722 museum 2725 artwork
            2741 picnic_site 2742 viewpoint 2743 zoo 2744 theme_park""",
    },
    "railways": {
        "railway": """6101 rail 6102 light_rail 6103 subway 6104 tram 6105 monorail 6106 narrow_gauge
            6107 miniature:miniature_railway 6108 funicular"""
    },
    "roads": {
        "highway": """5111 motorway 5112 trunk 5113 primary 5114 secondary 5115 tertiary 5121 unclassified
            5122 residential 5123 living_street 5124 pedestrian 5125 busway 5131 motorway_link 5132 trunk_link
            5133 primary_link 5134 secondary_link 5135 tertiary_link 5141 service 5142 track 5151 bridleway
            5152 cycleway 5153 footway 5154 path 5155 steps 5199 road:unknown
            5153 path:footway+foot=designated 5152 path:cycleway+bicycle=designated """
        + " ".join(f"{5142 + grade} track:track_grade{grade}+tracktype=grade{grade}" for grade in range(1, 6))
    },
    "traffic": {
        "amenity": """5250 fuel 5260 parking 5261 parking:parking_site+parking=site
            5262 parking:parking_multistorey+parking=multi-storey 5263 parking:parking_underground+parking=underground
            5270 bicycle_parking:parking_bicycle""",
        "highway": """5201 traffic_signals 5202 mini_roundabout 5203 stop 5204 crossing 5206 motorway_junction
            5207 turning_circle 5208 speed_camera 5209 street_lamp 5251 services:service""",
        "leisure": "5301 slipway 5302 marina",
        "man_made": "5303 pier",
        "railway": "5204 level_crossing:crossing",
        "waterway": "5311 dam 5321 waterfall 5331 lock_gate 5332 weir",
    },
    "transport": {
        "aeroway": "5651 aerodrome:airport 5655 helipad 5656 apron",
        "amenity": "5622 bus_station 5641 taxi 5661 ferry_terminal",
        "highway": "5621 bus_stop",
        "public_transport": "5621 stop_position:bus_stop+bus=yes 5603 stop_position:tram_stop+tram=yes",
        "railway": "5601 station:railway_station 5602 halt:railway_halt 5603 tram_stop",
    },
    "water": {
        "landuse": "8201 reservoir",
        "natural": """8200 water 8201 water:reservoir+water=reservoir 8202 water:riverbank+water=river 8211 glacier
            8221 wetland""",
        "waterway": "8202 riverbank 8203 dock",
    },
    "waterways": {"waterway": "8101 river 8102 stream 8103 canal 8104 drain"},
}


def _parsed(entries: str) -> list[OsmClass]:
    return [
        OsmClass(int(code), value, name or value, dict(tag.split("=") for tag in further.split("+")[1:]))
        for code, value, name, further in re.findall(r"(\d+) ([\w*]+)(?::(\w+))?(\S*)", entries)
    ]


CLASSES = {family: {key: _parsed(entries) for key, entries in keys.items()} for family, keys in _ENTRIES.items()}
